"""Hub names, against a Hub of our own on loopback."""

import fcntl
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PROGRAM, TOKENIZER_JSON, TOKENIZER_MODEL, cases
from harness.hub import CASE, FILES, NAME, Reply, checksum, files_of, python, refuses, unavailable, under

WEIGHTS = checksum("model.safetensors", FILES["model.safetensors"])
PALIGEMMA = "google/paligemma-3b-pt-224"
TOKEN = "hf_made_up"


def is_weights(request):
    return request.path == f"/{WEIGHTS}"


def test_a_download_takes_only_what_inference_needs_and_only_once(pirun, hub, cached):
    extras = ["README.md", "optimizer_state.safetensors", "training_state/rng.json", "checkpoints/1/model.safetensors"]
    commit = hub.publish(NAME, FILES | dict.fromkeys(extras, b"unused"))
    assert "downloading" in CASE.check(pirun, model=NAME).stderr
    assert files_of(cached / "snapshots" / commit) == FILES
    hub.requests.clear()
    assert "downloading" not in CASE.check(pirun, model=NAME).stderr
    assert len(hub.requests) == 1


@pytest.mark.parametrize("place", ["2000/physical-intelligence/libero", "stats"])
def test_statistics_in_a_place_of_their_own_are_downloaded_too(pirun, hub, cached, place):
    (case,) = cases("openpi-pi05-libero/native")
    own = files_of(case.checkpoint)
    statistics = own.pop("assets/physical-intelligence/libero/norm_stats.json")
    needed = under("2000", own) | {f"{place}/norm_stats.json": statistics}
    commit = hub.publish(NAME, needed | under("1000", own | {"a/norm_stats.json": b"{}"}))
    case.check(pirun, model=NAME)
    assert files_of(cached / "snapshots" / commit) == needed


def test_other_statistics_do_not_hide_the_policys_own(pirun, hub):
    (case,) = cases("openpi-pi05-libero/native")
    own = files_of(case.checkpoint)
    own["physical-intelligence/libero/norm_stats.json"] = own.pop("assets/physical-intelligence/libero/norm_stats.json")
    hub.publish(NAME, own | {"norm_stats.json": b"{}", "assets/franka/norm_stats.json": b"{}"})
    case.check(pirun, model=NAME)


def test_huggingface_hub_reads_our_cache(pirun, hub, cached):
    CASE.check(pirun, model=NAME)
    found = python(
        "from huggingface_hub import hf_hub_download, scan_cache_dir\n"
        "scan = scan_cache_dir(); (repository,) = scan.repos\n"
        f"assert not scan.warnings and len(repository.refs['main'].files) == {len(FILES)}\n"
        f"print(hf_hub_download({NAME!r}, 'model.safetensors', local_files_only=True))"
    )
    assert found == str(cached / "snapshots" / hub.commit / "model.safetensors")
    assert (cached / "snapshots" / hub.commit / "model.safetensors").resolve() == (cached / "blobs" / WEIGHTS).resolve()


def test_we_complete_what_huggingface_hub_began(pirun, hub):
    python(f"from huggingface_hub import hf_hub_download; hf_hub_download({NAME!r}, 'model.safetensors')")
    hub.requests.clear()
    CASE.check(pirun, model=NAME)
    assert hub.downloads() and not any(map(is_weights, hub.requests))


@pytest.mark.parametrize("name", ["openpi-pi05-libero/*", "openpi-pi05-libero-jax/*", "opentau-pi05/*"])
def test_other_frameworks_get_all_their_files(pirun, hub, name):
    case = cases(name)[0]
    hub.publish(NAME, files_of(case.checkpoint) | {"train_state/d/0": b"unused", "odd name#%?.json": b""})
    case.check(pirun, model=NAME)
    assert not any("train_state" in request.path for request in hub.requests)


def test_a_training_run_gives_only_its_latest_checkpoint(pirun, hub):
    earlier = {"checkpoints/9000/pretrained_model/model.safetensors": b"unused"}
    hub.publish(NAME, earlier | files_of(CASE.checkpoint, "checkpoints/010000/pretrained_model/"))
    CASE.check(pirun, model=NAME)
    assert not any("/9000/" in request.path for request in hub.requests)


def test_revisions(pirun, hub, cached):
    hub.publish(NAME, FILES, branch="refs/pr/1")
    newest = hub.publish(NAME, FILES | {"config.json": b"[]"})
    CASE.check(pirun, model=f"{NAME}@refs/pr/1")
    CASE.check(pirun, model=f"{NAME}@{hub.commit}")
    refuses(pirun, [newest, "config.json"])
    refuses(pirun, "no branch, tag or commit 'v2'", f"{NAME}@v2")
    assert sorted(files_of(cached / "refs")) == ["main", "refs/pr/1"]
    assert sum(map(is_weights, hub.requests)) == 1


def test_a_renamed_repository_keeps_the_token(pirun, hub):
    hub.private[NAME] = TOKEN
    hub.meddle = lambda r, _: "/old/" in r.path and Reply(307, {"Location": r.path.replace("/old/", "/arm/")})
    CASE.check(pirun, model="someone/old", env={"HF_TOKEN": TOKEN})


@pytest.mark.parametrize("source", ["HF_TOKEN", "HF_TOKEN_PATH", "file"])
def test_the_token_goes_to_the_hub_and_nowhere_else(pirun, hub, home, source):
    hub.private[NAME] = TOKEN
    if source == "HF_TOKEN":
        hub.store_url = hub.store_url.replace("localhost", "127.0.0.1")  # now only the port differs
    refuses(pirun, ["no public repository", "HF_TOKEN"])
    hub.requests.clear()
    path = home / ("huggingface/token" if source == "file" else "elsewhere")
    path.parent.mkdir(exist_ok=True)
    path.write_text(TOKEN + "\r\n")
    done = CASE.check(pirun, model=NAME, env={source: f" {TOKEN}\n" if source == "HF_TOKEN" else path})
    assert {(r.server, r.authorization) for r in hub.requests} == {("hub", f"Bearer {TOKEN}"), ("store", None)}
    assert TOKEN not in done.stderr


def test_a_mangled_token_is_neither_sent_nor_shown(pirun, hub):
    assert TOKEN not in refuses(pirun, "HF_TOKEN", env={"HF_TOKEN": f"{TOKEN}\nsecond line"})
    assert not hub.requests


@pytest.mark.parametrize("file", [TOKENIZER_JSON, TOKENIZER_MODEL], ids=lambda path: path.name)
def test_the_gated_tokenizer(pirun, hub, file):
    hub.publish(PALIGEMMA, {file.name: file.read_bytes(), "model.safetensors": b"unused"})
    hub.gated[PALIGEMMA] = TOKEN
    command = ["infer", CASE.checkpoint, *CASE.flags(tokenizer=None)]
    pirun.refuses(*command, saying=["gated", f"{hub.url}/{PALIGEMMA}", "set HF_TOKEN", "--tokenizer"])
    pirun.refuses(*command, saying=["gated", "your token"], env={"HF_TOKEN": "hf_other"})
    CASE.check(pirun, tokenizer=None, env={"HF_TOKEN": TOKEN})
    assert not any("model.safetensors" in request.path for request in hub.requests)
    hub.requests.clear()
    CASE.check(pirun, tokenizer=None)
    assert not hub.requests


def test_a_dropped_connection_is_resumed(pirun, hub):
    hub.meddle = lambda request, reply: setattr(reply, "cut_after", 100_000 if is_weights(request) else None)
    CASE.check(pirun, model=NAME)
    later = [f"bytes={start}-" for start in range(100_000, len(FILES["model.safetensors"]), 100_000)]
    assert later and [request.range for request in hub.requests if is_weights(request)] == [None, *later]


def test_the_next_run_resumes_and_no_half_checkpoint_shows(pirun, hub, cached):
    hub.meddle = lambda r, reply: is_weights(r) and (unavailable() if r.range else setattr(reply, "cut_after", 5000))
    refuses(pirun, ["model.safetensors", "5000", "resume", "503"])
    assert not (cached / "snapshots").exists() and not (cached / "refs").exists()
    hub.meddle = lambda request, reply: None
    hub.requests.clear()
    CASE.check(pirun, model=NAME)
    assert [request.range for request in hub.requests if is_weights(request)] == ["bytes=5000-"]


@pytest.mark.parametrize("kind", ["wrong", "too-long", "whole", "range-ignored"])
def test_any_leftover_part_leads_to_the_right_file(pirun, hub, cached, kind):
    whole = FILES["model.safetensors"]
    part = {"wrong": b"x" * 999, "too-long": whole + b"x", "whole": whole, "range-ignored": whole[:999]}[kind]
    (cached / "blobs").mkdir(parents=True)
    (cached / f"blobs/{WEIGHTS}.incomplete").write_bytes(part)
    hub.meddle = lambda request, _: kind == "range-ignored" and is_weights(request) and Reply(body=whole)
    CASE.check(pirun, model=NAME)
    assert not list(cached.rglob("*.incomplete"))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_wrong_checksum_keeps_the_file_out_of_the_cache(pirun, hub, cached, name):
    hub.meddle = lambda _, reply: setattr(reply, "body", reply.body[:-1] + b"?") if reply.body == FILES[name] else None
    refuses(pirun, [name, "checksum"])
    assert not list(cached.glob(f"blobs/{checksum(name, FILES[name])}*"))


def changing(header, value):
    return lambda _, reply: reply.headers.update({header: value}) if header in reply.headers else None


@pytest.mark.parametrize(
    ("meddle", "saying"),
    [
        (changing("X-Linked-Size", 1000), "more than the 1000 bytes"),
        (changing("X-Linked-Size", 1 << 60), "free"),
        (changing("X-Linked-Etag", '"../escape"'), "no checksum"),
        (lambda r, _: Reply(302, {"Location": r.path}), "in circles"),
        (lambda *_: Reply(302), "not https"),
        (lambda *_: Reply(body=b"<html>Log in to the Wi-Fi</html>"), "list of files"),
        (lambda *_: Reply(body=b" " * (33 << 20)), "limit"),
        (lambda *_: Reply(body=b'{"sha": "../x", "siblings": []}'), "no commit"),
        (lambda *_: Reply(429, {"X-Error-Message": "slow down", "Retry-After": 0}), "429: slow down"),
    ],
)
def test_a_server_that_misbehaves(pirun, hub, meddle, saying):
    hub.meddle = meddle
    refuses(pirun, saying)


def test_a_redirect_cannot_name_a_local_file(pirun, hub, tmp_path):
    (tmp_path / "weights").write_bytes(FILES["model.safetensors"])
    hub.meddle = changing("Location", (tmp_path / "weights").as_uri())
    refuses(pirun, "not https")


@pytest.mark.parametrize("name", ["../x.json", "params/../../x", "{home}/x.json", "params//x", "params/./x"])
def test_unsafe_file_names_are_refused(pirun, hub, home, name):
    hub.publish(NAME, FILES | {name.format(home=home): b"{}"})
    refuses(pirun, "unsafe file name")
    assert not files_of(home)


def test_a_repository_without_a_checkpoint(pirun, hub):
    hub.publish(NAME, {"README.md": b"", "policy.onnx.txt": b""})
    refuses(pirun, "no model.safetensors")
    refuses(pirun, ["no local folder", "no public repository someone/amr"], "someone/amr")


def test_a_full_disk_is_reported(pirun, hub):
    refuses(pirun, "cannot write", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    CASE.check(pirun, model=NAME)


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_mode_opens_no_connection(pirun, hub, variable):
    refuses(pirun, ["cache", variable], env={variable: "true"})
    assert not hub.requests
    CASE.check(pirun, model=NAME, env={variable: "0"})
    hub.requests.clear()
    CASE.check(pirun, model=NAME, env={variable: "1"})
    assert not hub.requests


def test_the_hubs_own_offline_variable_wins_unless_it_is_empty(pirun, hub):
    refuses(pirun, "TRANSFORMERS_OFFLINE", env={"HF_HUB_OFFLINE": "", "TRANSFORMERS_OFFLINE": "1"})
    CASE.check(pirun, model=NAME, env={"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "1"})


@pytest.mark.parametrize(
    "reply", [unavailable(), Reply(401), Reply(body=b"<html>"), Reply(200, {"Retry-After": 0}, b"{ ", cut_after=1)]
)
def test_the_cache_serves_when_the_hub_does_not(pirun, hub, reply):
    CASE.check(pirun, model=NAME)
    hub.meddle = lambda *_: reply
    assert f"warning: using the cached {NAME}" in CASE.check(pirun, model=NAME).stderr
    refuses(pirun, "Hub name", "someone/other")


def test_a_deleted_blob_is_fetched_again(pirun, hub, cached):
    CASE.check(pirun, model=NAME)
    (cached / "blobs" / WEIGHTS).unlink()
    CASE.check(pirun, model=NAME)


def test_several_programs_download_each_file_once(pirun, hub):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: CASE.check(pirun, model=NAME), range(4)))
    assert sum(map(is_weights, hub.requests)) == 1


def test_it_waits_for_the_lock_of_huggingface_hub(pirun, hub, cached):
    path = cached.parent / ".locks" / cached.name / f"{WEIGHTS}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen([PROGRAM, "inspect", NAME], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            waited = any(b"waiting for another program" in line for line in process.stderr)
            fetched = any(map(is_weights, hub.requests))
            lock.close()
            process.communicate()
    assert waited and not fetched and process.returncode == 0


def test_the_download_command_prints_the_folder(pirun, hub, cached):
    assert pirun.json("download", NAME) == {"folder": str(cached / "snapshots" / hub.commit)}
    assert files_of(cached / "snapshots" / hub.commit) == FILES
    pirun.refuses("download", "someone/else", saying="no public repository")
    pirun.refuses("download", "someone/else", saying="HF_HUB_OFFLINE", env={"HF_HUB_OFFLINE": 1})
    pirun.refuses("download", "arm", saying="owner/name", status=2)
