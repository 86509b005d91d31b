"""An index's parameters, split by when they act. No other module knows the wrappers' keys."""

from collections.abc import Container
from dataclasses import dataclass, field

from nearbench.base.errors import InputError, Unsupported
from nearbench.base.secrets import hide_params
from nearbench.index.pca import check_components, metric_after_pca
from nearbench.index.protocol import Settings

PCA = "pca"
RERANK = "rerank"
OVERFETCH = "overfetch"
SWITCHES = ("binary", "rerank_on_disk")
WRAPPER_KEYS = ("truncate", PCA, RERANK, OVERFETCH, *SWITCHES)
REQUIRES = "requires"


@dataclass(frozen=True)
class Reductions:
    """What makes the vectors smaller before an index sees them, in this order. 0 is off."""

    truncate: int = 0  # leading columns to keep
    pca: int = 0  # dimensions to keep
    binary: bool = False

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def as_params(self) -> Settings:
        return {key: value for key, value in vars(self).items() if value}

    def check(self, rows: int, columns: int) -> None:
        if self.truncate > columns:
            raise Unsupported(f"truncate = {self.truncate} is more than the {columns} dimensions")
        check_components(self.pca, rows, self.truncate or columns)

    @property
    def names(self) -> list[str]:
        """For a reader."""
        named = {"truncation": self.truncate, "PCA": self.pca, "1 bit": self.binary}
        return [name for name, is_on in named.items() if is_on]


@dataclass(frozen=True)
class Wrappers:
    """What nearbench can put around any index. 0 is off."""

    pca: int = 0
    rerank: int = 0  # candidates to score again on the original vectors
    overfetch: int = 0  # under a filter, ask for this many times k rows and discard those that fail
    truncate: int = 0
    binary: bool = False
    rerank_on_disk: bool = False  # the originals are in a mapped file

    @classmethod
    def among(cls, params: Settings) -> "Wrappers":
        return cls(**{key: params[key] for key in WRAPPER_KEYS if params.get(key)})

    @property
    def reductions(self) -> Reductions:
        return Reductions(self.truncate, self.pca, self.binary)

    def as_params(self) -> Settings:
        """The keys of those that are on."""
        return {key: size for key, size in vars(self).items() if size}


def adapter_params(params: Settings) -> Settings:
    return {name: value for name, value in params.items() if name not in (*WRAPPER_KEYS, REQUIRES)}


def requirements_in(params: Settings) -> tuple[str, ...]:
    requires = params.get(REQUIRES, [])
    packages = [requires] if isinstance(requires, str) else requires
    if not isinstance(packages, list | tuple) or not all(isinstance(package, str) for package in packages):
        raise InputError(f'requires should be a list such as ["faiss-cpu==1.13.0"], not {hide_params(requires)!r}')
    return tuple(packages)


def only_requirements(params: Settings) -> Settings:
    return {name: value for name, value in params.items() if name == REQUIRES}


def without_requirements(params: Settings) -> Settings:
    return {name: value for name, value in params.items() if name != REQUIRES}


def requirements_text(params: Settings) -> str:
    """What follows an index's name. It is empty for most."""
    packages = hide_params(requirements_in(params))
    return f" ({', '.join(packages)})" if packages else ""


@dataclass(frozen=True)
class BuildSettings:
    """Points that agree in these share one build."""

    params: Settings = field(default_factory=dict)  # for the adapter's constructor
    reductions: Reductions = Reductions()
    keeps_originals: bool = False  # for re-ranking, with any number of candidates
    originals_on_disk: bool = False

    @property
    def is_wrapped(self) -> bool:
        return bool(self.reductions) or self.keeps_originals

    def searched_metric(self, metric: str) -> str:
        """What the adapter is asked for, when the user asks for `metric`."""
        if self.reductions.binary:
            return "hamming"
        return metric_after_pca(metric) if self.reductions.pca else metric


@dataclass(frozen=True)
class SearchSettings:
    params: Settings = field(default_factory=dict)  # for the adapter's `search`
    rerank: int = 0
    overfetch: int = 0

    def as_params(self) -> Settings:
        return self.params | Wrappers(rerank=self.rerank, overfetch=self.overfetch).as_params()


@dataclass(frozen=True)
class IndexSettings:
    build: BuildSettings
    search: SearchSettings

    def as_params(self) -> Settings:
        """The reverse of `split`."""
        on_disk = Wrappers(rerank_on_disk=self.build.originals_on_disk).as_params()
        return self.build.params | self.search.as_params() | self.build.reductions.as_params() | on_disk

    @classmethod
    def split(cls, params: Settings, search_names: Container[str]) -> "IndexSettings":
        """`params` are as a user gives them, and `search_names` are those that the adapter's `search` takes."""
        wrappers = Wrappers.among(params)
        own = adapter_params(params)
        built = {name: value for name, value in own.items() if name not in search_names}
        searched = {name: value for name, value in own.items() if name in search_names}
        reranks = wrappers.rerank > 0
        build = BuildSettings(built, wrappers.reductions, reranks, reranks and wrappers.rerank_on_disk)
        return cls(build, SearchSettings(searched, wrappers.rerank, wrappers.overfetch))


def point_name(index: str, params: Settings) -> str:
    """Such as `index GRAPH16 effort=40 pca=64`: text settings first and bare, the wrappers last. Only for display."""
    shown = hide_params(without_requirements(params))
    texts = [value for value in shown.values() if isinstance(value, str)]
    others = [name for name, value in shown.items() if not isinstance(value, str)]
    others.sort(key=lambda name: name in WRAPPER_KEYS)
    return " ".join([index, *texts, *(f"{name}={shown[name]}" for name in others)]) + requirements_text(params)
