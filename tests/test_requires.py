"""What `requires` does before any install. tests/field has the rest."""

import sys

import numpy as np
import pytest

import nearbench
from nearbench.running.environments import environment_for


@pytest.mark.parametrize("requires", [["--index-url=x"], ["faiss-cpu=1.13"], [3], 3, [["numpy"], "numpy x"]])
def test_what_is_no_package_is_refused_before_any_work(experiment, requires):
    with pytest.raises(nearbench.InputError, match=r"\[\[index\]\] 1: requires .*faiss-cpu==1.13.0"):
        nearbench.run(experiment({"name": "faiss", "requires": requires}))


def test_an_environment_has_the_indexs_library_unless_the_user_names_another_version():
    assert "faiss-cpu" in environment_for("faiss", ["numpy<2"]).packages
    packages = environment_for("faiss", ["FAISS_cpu==1.13.0"]).packages
    assert [package for package in packages if "faiss" in package.lower()] == ["FAISS_cpu==1.13.0"]
    assert environment_for("faiss", []) is None


def test_create_stays_in_this_process_where_its_packages_are_met():
    python = f"python=={sys.version_info.major}.{sys.version_info.minor}"
    index = nearbench.create("faiss", requires=[f"numpy=={np.__version__}", python])
    assert type(index.adapter).__module__ in sys.modules
