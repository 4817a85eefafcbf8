"""Full disks, read-only folders, closed pipes, broken downloads and rivals."""

import errno
import itertools
import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from drawing import draw_many, drawn_corpus, flags
from safetensors.torch import load_file
from serving import hub_of

import cutline
from cutline.training import updates

CUTLINE = f"{shlex.quote(sys.executable)} -m cutline"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and mounts")


def shell(script, *before):
    command = [*before, "bash", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture
def with_own_mounts():
    if not shutil.which("unshare") or shell("mount -t tmpfs none .", "unshare", "-rm").returncode:
        pytest.skip("a process can't have mounts of its own here")
    return lambda script: shell(script, "unshare", "-rm")


def weights(folder):
    return load_file(Path(folder, "decoder.safetensors"))


def test_captioning_on_a_full_disk_names_the_file_and_goes_on_once_there_is_room(
    run, model, photos, with_own_mounts
):
    draw_many(Path("many"), 150, seed=3)
    Path("disk").mkdir()
    command = f"{CUTLINE} caption many --model {model} --output disk/a.txt"
    ran = with_own_mounts(
        f"mount -t tmpfs -o size=8k none disk; {command}; echo $?; "
        f"mount -o remount,size=1m disk; {command}; ls -A disk; cat disk/a.txt"
    )
    first, second = ran.stderr.splitlines()
    assert first == "error: disk/a.txt.partial: no space left on device"
    assert "done by an earlier run" in second
    assert ran.stdout == "2\na.txt\n" + run("caption", "many", "--model", model).out


def test_a_read_only_folder_gets_one_line_from_each_writer(model, photos, with_own_mounts):
    commands = [
        f"caption photos --model {model} --format sidecar",
        f"caption photos --model {model} --output photos/a.csv",
        f"export {model} --out photos/shipped",
    ]
    mount = "mount --bind photos photos; mount -o remount,bind,ro photos; "
    ran = with_own_mounts(mount + "".join(f"{CUTLINE} {it}; echo $?; " for it in commands))
    assert ran.stdout.split() == ["2"] * 3
    assert [it.split("photos")[0] for it in ran.stderr.splitlines()] == ["error: "] * 3


def test_wherever_the_disk_fills_in_training_the_model_is_whole_and_the_run_goes_on(
    run, tiny, photos, monkeypatch
):
    data, settings = drawn_corpus(Path("data"), 45), flags(tiny | {"train.epochs": 2})
    assert run("train", data, "--out", "unbroken", *settings).status == 0
    for failing in itertools.count():
        writes = itertools.count()

        def sync(file, failing=failing, writes=writes):
            if next(writes) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            ran = run("train", data, "--out", out := Path(f"run-{failing}"), *settings)
        if ran.status == 0:
            break
        assert ran.err.splitlines()[-1].startswith(f"error: {out}")
        assert ran.err.endswith(": no space left on device\n")
        assert not list(out.glob(".*"))
        if (out / "model.json").exists():
            assert cutline.caption("photos/000.png", out).text
        assert run("train", data, "--out", out, "--resume", *settings).status == 0
        torch.testing.assert_close(weights(out), weights("unbroken"), rtol=0, atol=0)
    assert failing > 10


@on_linux
@pytest.mark.parametrize("command", ["caption photos --model", "info"])
def test_output_that_nobody_takes_ends_quietly_or_in_one_line(model, photos, command):
    reading, writing = os.pipe()
    os.close(reading)
    line = f"{CUTLINE} {command} {model}"
    ran = subprocess.run(shlex.split(line), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (1, b"")
    for redirection, cause in {">/dev/full": "no space left on device", ">&-": "bad file"}.items():
        ran = shell(f"{line} {redirection}")
        assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
        assert ran.stderr.startswith(f"error: standard output: {cause}")


@on_linux
@pytest.mark.parametrize("redirection", ["2>/dev/full", "<&- >&- 2>&-"])
def test_a_job_does_not_need_its_remarks_to_be_heard(model, photos, redirection):
    Path("photos/0.png").write_bytes(b"")
    ran = shell(f"{CUTLINE} caption photos --model {model} --output a.txt {redirection}")
    assert (ran.returncode, len(Path("a.txt").read_text().splitlines())) == (1, len(photos))


def test_a_download_that_breaks_off_gets_one_line_and_works_the_next_time(model, photos):
    with hub_of(model, cut_short := {"decoder.safetensors"}) as hub:
        line = f"HF_ENDPOINT={hub.url} HF_HUB_CACHE=hub no_proxy='*' {CUTLINE} caption photos"
        ran = shell(f"{line} --model someone/shapes")
        assert (ran.returncode, ran.stderr.count("\n")) == (2, 1), ran.stderr
        assert "decoder.safetensors" in ran.stderr
        cut_short.clear()
        assert shell(f"{line} --model someone/shapes").stdout.count("\n") == len(photos)


def test_two_runs_fill_one_cache_and_a_damaged_shard_is_made_again(
    tiny, photos, monkeypatch, new_cache
):
    data, settings, rivals = drawn_corpus(Path("data"), 45), tiny | {"train.epochs": 1}, []
    cutline.train(data, "alone", settings=settings)
    new_cache("cache")
    monkeypatch.setattr("cutline.training.feature_cache._SHARD_PICTURES", 8)

    def start_a_rival(event):
        if getattr(event, "stage", "") == "Encoding" and event.done == 20:
            rivals.append(cutline.train(data, "second", settings=settings))
            with pytest.raises(cutline.CutlineError, match="another run is training there"):
                cutline.train(data, "first", settings=settings, resume=True)

    cutline.train(data, "first", settings=settings, on_event=start_a_rival)
    for number, shard in enumerate(Path("cache/features").glob("*/*.npy")):
        shard.write_bytes([shard.read_bytes()[:-9], b"", b"\x93NUMPY\1\0\3\0{(\n"][number % 3])
    cutline.train(data, "third", settings=settings)
    for out in ("first", *rivals, "third"):
        torch.testing.assert_close(weights(out), weights("alone"), rtol=0, atol=0)
    assert rivals


def test_a_picture_that_changes_is_never_taken_from_the_cache(tiny, photos, new_cache):
    data, settings = drawn_corpus(Path("data"), 45), tiny | {"train.epochs": 1}
    new_cache("cache")
    cutline.train(data, "before", settings=settings)
    times = (data / "000.png").stat()
    shutil.copy("photos/004.png", data / "000.png")
    os.utime(data / "000.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(cutline.CutlineError, match="began with other pictures"):
        cutline.train(data, "before", resume=True)
    cutline.train(data, "after", settings=settings)
    new_cache("empty")

    def change(event):
        if getattr(event, "text", "").startswith("Encoding"):
            shutil.copy("photos/005.png", data / "000.png")

    with pytest.raises(cutline.CutlineError, match=r"000\.png: changed while training read it"):
        cutline.train(data, "meanwhile", settings=settings, on_event=change)
    shutil.copy("photos/004.png", data / "000.png")
    cutline.train(data, "afresh", settings=settings)
    torch.testing.assert_close(weights("after"), weights("afresh"), rtol=0, atol=0)
    assert not torch.equal(weights("after")["norm.bias"], weights("before")["norm.bias"])


@pytest.mark.parametrize("value", [float("nan"), 1e6])
@pytest.mark.parametrize("stage", ["train", "self_critical"])
def test_weights_that_stop_being_numbers_never_replace_the_last_good_model(
    run, tiny, photos, monkeypatch, value, stage
):
    data, update, good = drawn_corpus(Path("data"), 45), updates.Updater.update, []

    def ruin(self, batch, rate, position):
        loss = update(self, batch, rate, position)
        if position[0] == 1:
            good.append(weights("run"))
            self._parameters["image.1.bias"].data[0] = value
        return loss

    monkeypatch.setattr(updates.Updater, "update", ruin)
    settings = tiny | {"train.epochs": 1} | {f"{stage}.epochs": 2}
    ran = run("train", data, "--out", "run", *flags(settings))
    assert ran.status == 2
    assert ran.err.endswith(f"lower {stage}.learning_rate. The best epoch is kept\n")
    torch.testing.assert_close(weights("run"), good[0], rtol=0, atol=0)
    assert cutline.caption("photos/000.png", "run").text


def test_an_overflow_in_float16_that_one_optimiser_sees_skips_both(tiny, photos, monkeypatch):
    begin, overflows = updates.Updater.__init__, [1.0, float("inf")]

    def overflowing(self, parameters, *others):
        begin(self, parameters, *others)
        parameters["norm.bias"].register_hook(lambda it: it * overflows.pop() if overflows else it)

    monkeypatch.setattr(updates.Updater, "__init__", overflowing)
    settings = tiny | {"train.epochs": 1, "train.precision": "float16"}
    cutline.train(drawn_corpus(Path("data"), 27), "run", settings=settings)
    assert not overflows
    assert load_file("run/checkpoint.safetensors")["optimiser/loss-scale"][0] < 2**16


def test_a_lack_of_memory_gets_one_line(run, shapes, tiny, tmp_path):
    ran = run("train", shapes, "--out", tmp_path / "a", *flags(tiny | {"decoder.hidden": 2**44}))
    assert ran.refused("not enough memory")


@pytest.mark.parametrize(
    "how", sorted({"spawn", "fork"} & {*multiprocessing.get_all_start_methods()})
)
def test_workers_caption_however_they_were_started(model, photos, how):
    script = (
        "import cutline, multiprocessing, sys\n"
        "how, model, *paths = sys.argv[1:]\n"
        "captioner = cutline.Captioner.load(model)\n"
        "captioner.caption(paths[0]), cutline.caption(paths[0], model)\n"
        "with multiprocessing.get_context(how).Pool(2) as pool:\n"
        "    print(*(it.text for it in pool.map(captioner.caption, paths)), sep='\\n')\n"
    )
    command, threads = [sys.executable, "-c", script, how, model, *photos], {"OMP_NUM_THREADS": "2"}
    said = subprocess.check_output(command, env=os.environ | threads, text=True, timeout=60)
    assert said.splitlines() == list(photos.values())
