"""The output folder: nothing in it is lost, and what a release wrote still opens."""

import errno
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearbench
from conftest import FAKES, cli, fake
from nearbench.base.record import Damaged, decode, encode
from nearbench.data.problem import Targets
from nearbench.results.store import open_folder
from nearbench.results.study import Study
from nearbench.tuning.tuner import Tuner
from nearbench.workloads.truth import Truth

RELEASED = Path(__file__).with_name("stored_v1")
BRUTE, DIAL = f"{FAKES}:Brute", f"{FAKES}:Dial"
QUICK = {"repeat_time": 0.002, "rounds": 0}


def assert_as_released(results, command):
    expected = pd.read_csv(RELEASED / command / "results.csv")
    results = results[expected.columns].replace({None: np.nan})
    pd.testing.assert_frame_equal(results.astype(object), expected.astype(object), check_dtype=False, rtol=1e-12)


@pytest.mark.parametrize("command", ["run", "tune"])
def test_a_released_folder_opens_whole_and_can_be_run_into(command):
    before = sorted(RELEASED.rglob("*"))
    assert_as_released(nearbench.load_results(RELEASED / command), command)
    page = nearbench.write_report(RELEASED / command, "old.html").read_text(encoding="utf-8")
    assert {"run": "faiss IVF4,Flat", "tune": "Best by throughput: linear"}[command] in page
    assert sorted(RELEASED.rglob("*")) == before

    shutil.copytree(RELEASED / command, "out")
    assert nearbench.run("iris", "out", index=BRUTE, k=3, **QUICK).recall.tolist() == [1]
    earlier = Path(f"out/earlier/1-{command}")
    assert (earlier / "results.csv").read_bytes() == (RELEASED / command / "results.csv").read_bytes()
    assert_as_released(nearbench.load_results(earlier), command)


def test_a_released_study_opens_whole_and_can_be_run_into():
    shown = open_folder(RELEASED / "knn")
    study = shown.store.require(Study, shown.study.study)
    pd.testing.assert_frame_equal(study.table, pd.read_csv(RELEASED / "knn/knn.csv"))
    assert "43 of 45 right" in nearbench.write_report(RELEASED / "knn", "old.html").read_text(encoding="utf-8")
    shutil.copytree(RELEASED / "knn", "out")
    nearbench.knn_study("wine", "out", k=1, repeats=1)
    assert Path("out/earlier/2-knn/knn.csv").read_bytes() == (RELEASED / "knn/knn.csv").read_bytes()
    assert "43 of 45 right" in nearbench.write_report("out/earlier/2-knn").read_text(encoding="utf-8")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "nearbench-store").mkdir()
    (tmp_path / "nearbench-store/run.json").write_text(json.dumps({"format_version": 99}))
    for attempt in (lambda: nearbench.run("iris", tmp_path), lambda: nearbench.load_results(tmp_path)):
        with pytest.raises(ValueError, match="format version 99"):
            attempt()


def test_a_namesake_and_another_command_lose_nothing():
    for folder, rows in (("a", 50), ("b", 90)):
        Path(folder).mkdir()
        np.save(f"{folder}/train.npy", np.random.default_rng(0).random((rows, 3)))
        nearbench.run(f"{folder}/train.npy", index=BRUTE, **QUICK)
    nearbench.tune("b/train.npy", 0.5, index=DIAL, **QUICK)
    for folder, queries in (("earlier/1-run", 15), ("earlier/2-run", 27), (".", 20)):
        folder = Path("results/train", folder)
        assert (
            pd.read_csv(folder / "results.csv").n_queries[0] == nearbench.load_results(folder).n_queries[0] == queries
        )
        assert (folder / "report.html").exists()
    assert nearbench.run("results/train/earlier/1-run/experiment.toml", "again").n_queries[0] == 15


def test_a_wider_run_keeps_no_copy_and_a_forced_one_does(experiment):
    first = nearbench.run(experiment(fake("Logged", step=1)), "out")
    nearbench.run(experiment(fake("Logged", step=[1, 2])), "out")
    assert not Path("out/earlier").exists()
    nearbench.run(experiment(fake("Logged", step=1)), "out", force=True)
    assert nearbench.load_results("out/earlier/2-run").build_s[0] == first.build_s[0]
    assert len(list(Path("out/nearbench-store/runs").iterdir())) == 3


def test_a_manifest_lists_every_planned_point_and_the_report_says_how_far_it_came(experiment, monkeypatch):
    from nearbench.running.session import Session

    measure = Session._measure

    def interrupted(session, steps):
        if steps[0].settings.params["step"] == 2:
            raise KeyboardInterrupt
        return measure(session, steps)

    monkeypatch.setattr(Session, "_measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nearbench.run(experiment(fake("Logged", step=[1, 2, 3])), "out")
    manifest = open_folder("out").run
    assert [entry.status for entry in manifest.points] == ["ok", None, None] and not manifest.finished
    assert "unfinished: it stopped after 1 of 3 points" in nearbench.write_report("out").read_text(encoding="utf-8")


@pytest.mark.parametrize("builds_done", [0, 1])
def test_an_interrupted_tune_leaves_better_results_in_place(monkeypatch, builds_done):
    options = {"index": [f"{FAKES}:Skipper", DIAL], "out": "out", "objective": "memory", **QUICK}
    nearbench.tune("wine", 0.6, **options)
    before = {name: Path("out", name).read_bytes() for name in ("best.toml", "results.csv", "report.html")}
    attempt = Tuner._try_in_full

    def interrupted(tuner, prospect):
        if len(tuner.confirmed) == builds_done:
            raise KeyboardInterrupt
        attempt(tuner, prospect)

    monkeypatch.setattr(Tuner, "_try_in_full", interrupted)
    tuned = nearbench.tune("wine", 0.6, **options | {"index": [f"{FAKES}:Heavy", DIAL]})
    assert bool(tuned.index) == bool(builds_done)
    assert before == {name: Path("out", name).read_bytes() for name in before}
    assert nearbench.load_results("out").params.tolist() == pd.read_csv("out/results.csv").params.tolist()


def test_a_full_disk_at_any_write_loses_nothing(experiment, monkeypatch):
    path, write = experiment(fake("Logged", step=[1, 2])), Path.write_bytes
    for doomed in range(99):
        out, writes = f"out{doomed}", []

        def half_write(file, content, out=out, doomed=doomed, writes=writes):
            if out in file.parts:
                writes.append(file)
                if len(writes) > doomed:
                    write(file, content[: len(content) // 2])
                    raise OSError(errno.ENOSPC, "No space left on device")
            return write(file, content)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", half_write)
            try:
                nearbench.run(path, out)
                break
            except OSError:
                assert not list(Path(out).rglob("*partial"))
        stored = len(list(Path(out).rglob("points/*.npz")))
        resumed = cli("run", path, "--out", out)
        assert resumed.returncode == 0 and f"2 points, {2 - stored} to measure" in resumed.stderr
        assert pd.read_csv(f"{out}/results.csv").recall.tolist() == [1, 1]
    assert 6 < doomed < 98


def test_a_flipped_bit_is_never_read_as_a_record():
    truth = Truth("euclidean", np.arange(6).reshape(2, 3), np.ones((2, 3)), Targets(np.arange(5), np.arange(2)))
    content = encode(truth)
    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        with suppress(Damaged):
            assert encode(decode(Truth, bytes(flipped))) == content


def test_any_damaged_file_of_the_store_is_made_again(experiment):
    path = experiment(fake("Brute"))
    expected = nearbench.run(path, "whole")[["recall", "accuracy"]]
    files = [file.relative_to("whole") for file in Path("whole/nearbench-store").rglob("*.*") if file.stat().st_size]
    assert len(files) == 5
    for number, file in enumerate(files):
        out = Path(shutil.copytree("whole", f"out{number}"))
        content = bytearray((out / file).read_bytes())
        content[len(content) // 2] ^= 4
        (out / file).write_bytes(content)
        nearbench.run(path, out)
        pd.testing.assert_frame_equal(nearbench.load_results(out)[["recall", "accuracy"]], expected)


def test_a_file_cut_short_in_the_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NEARBENCH_CACHE", str(tmp_path / "cache"))
    nearbench.run("iris", "out", index=BRUTE, **QUICK)
    page = Path("out/report.html").read_bytes()
    cached = [file for file in Path("cache").rglob("*.*") if file.stat().st_size]
    assert {file.parent.name for file in cached} == {"datasets", "report"}
    for file in cached:
        file.write_bytes(file.read_bytes()[:999])
    assert len(nearbench.load_dataset("iris").labels) == 105
    assert nearbench.write_report("out").read_bytes() == page


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} is not as nearbench wrote it"):
        nearbench.run("iris", tmp_path, force=True)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "output", "edited"),
    [
        (["report", RELEASED / "run"], "notes.md", "notes.md"),
        (["report", RELEASED / "run"], "notes.md", "notes_files/01-recall-against-throughput.svg"),
        (["report", RELEASED / "run"], "notes.html", "notes.html"),
        (["truth", "iris"], "t.hdf5", "t.hdf5"),
    ],
)
def test_an_output_is_replaced_until_it_is_edited(command, output, edited):
    assert [cli(*command, "--output", output).returncode for _ in range(2)] == [0, 0]
    content = Path(edited).read_bytes()
    Path(edited).write_bytes(mine := content[:200] + b"mine" + content[204:])
    refused = cli(*command, "--output", output)
    assert refused.returncode == 2 and "not as nearbench wrote it" in refused.stderr
    assert Path(edited).read_bytes() == mine


def test_files_that_are_links_to_blobs_run_again():
    Path("blobs").mkdir()
    with Path("blobs/3f9a").open("wb") as file:
        np.save(file, np.eye(40))
    shutil.copy(FAKES, "blobs/77c1")
    Path("train.npy").symlink_to("blobs/3f9a")
    Path("mine.py").symlink_to("blobs/77c1")
    nearbench.run("train.npy", index="mine.py:Brute", **QUICK)
    assert nearbench.run("results/train/experiment.toml", "again").status.tolist() == ["ok"]
