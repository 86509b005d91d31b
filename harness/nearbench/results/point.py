"""What identifies a measured point. The CSV's key columns, the report's groups and diff's matching all come from it."""

import json
from dataclasses import dataclass, fields, replace

from nearbench.index.protocol import Settings
from nearbench.index.settings import Wrappers, point_name


def as_json(params: Settings) -> str:
    return json.dumps(params, sort_keys=True, ensure_ascii=False)


@dataclass(frozen=True)
class PointId:
    dataset: str
    scaling: str
    metric: str
    k: int
    threads: int
    index: str
    params: str  # sorted JSON
    workload: str = "search"
    workload_params: str = "{}"

    @property
    def settings(self) -> Settings:
        return json.loads(self.params)

    @property
    def wrappers(self) -> Wrappers:
        return Wrappers.among(self.settings)

    @property
    def name(self) -> str:
        return point_name(self.index, self.settings)

    @property
    def workload_name(self) -> str:
        """Empty for plain search."""
        return "" if self.workload == PointId.workload else point_name(self.workload, self.workload_settings)

    @property
    def workload_settings(self) -> Settings:
        return json.loads(self.workload_params)

    @property
    def question(self) -> PointId:
        """All but the index: points compete only where this is the same."""
        return replace(self, index="", params="")


KEY_COLUMNS = [field.name for field in fields(PointId)]
