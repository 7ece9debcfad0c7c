"""When the cache is enough: pinned commits, partial snapshots, and branches that move."""

import shutil

import pytest
from harness import TOKENIZER_JSON
from harness.hub import (
    CASE,
    DECOY,
    FILES,
    NAME,
    RETRAINED,
    Reply,
    files_of,
    huggingface_hub,
    refuses,
    unavailable,
    under,
)

OFFLINE = {"HF_HUB_OFFLINE": 1}


def test_a_pinned_commit_in_the_cache_needs_no_request(pirun, hub):
    pirun.succeeds("download", NAME)
    hub.requests.clear()
    assert "cached" not in CASE.check(pirun, model=f"{NAME}@{hub.commit}").stderr
    pirun.succeeds("download", f"{NAME}@{hub.commit}")
    assert not hub.requests


def test_nor_does_one_that_huggingface_hub_downloaded(pirun, hub):
    huggingface_hub(f"snapshot_download({NAME!r})")
    hub.requests.clear()
    CASE.check(pirun, model=f"{NAME}@{hub.commit}")
    assert not hub.requests


def test_huggingface_hub_completes_what_we_began(pirun, hub, cached):
    files = under("a", FILES) | {"README.md": b"Read me"}
    commit = hub.publish(NAME, files, branch="é/#1")
    pirun.succeeds("download", f"{NAME}/a@é/#1")
    snapshot = cached / "snapshots" / commit
    assert huggingface_hub(f"snapshot_download({NAME!r}, revision='é/#1', local_files_only=True)") == str(snapshot)
    hub.requests.clear()
    huggingface_hub(f"snapshot_download({NAME!r}, revision='é/#1')")
    assert files_of(snapshot) == files and not hub.downloads()
    assert huggingface_hub("scan_cache_dir().warnings") == "[]"


@pytest.mark.parametrize("damage", ["absent", "cut-off"])
def test_a_snapshot_without_a_list_of_files_is_checked_once(pirun, hub, cached, damage):
    pinned = f"{NAME}@{hub.commit}"
    pirun.succeeds("download", pinned)
    record = cached / "pirun-trees" / f"{hub.commit}.json"
    if damage == "absent":
        record.unlink()
    else:
        record.write_bytes(record.read_bytes()[:50])
    assert "assumed to be complete" in CASE.check(pirun, model=pinned, env=OFFLINE).stderr
    hub.requests.clear()
    for _ in range(2):
        assert "assumed to be complete" not in CASE.check(pirun, model=pinned).stderr
    assert len(hub.requests) == 1


@pytest.mark.parametrize("lost", sorted(FILES))
def test_a_partial_snapshot_is_completed_and_never_run(pirun, hub, cached, lost):
    pinned = f"{NAME}@{hub.commit}"
    pirun.succeeds("download", NAME)
    (cached / "snapshots" / hub.commit / lost).unlink()
    refuses(pirun, ["only part", lost], pinned, env=OFFLINE)
    hub.meddle = lambda *_: unavailable()
    assert "using the cached" not in refuses(pirun, "503")
    hub.meddle = lambda *_: None
    CASE.check(pirun, model=pinned)


def test_a_snapshot_that_the_hub_has_shown_to_be_partial_stays_refused(pirun, hub):
    huggingface_hub(f"hf_hub_download({NAME!r}, 'model.safetensors')")
    hub.meddle = lambda request, _: request.method == "HEAD" and unavailable()
    assert "using the cached" not in refuses(pirun, "503")
    refuses(pirun, "only part", env=OFFLINE)


def test_a_snapshot_with_only_a_tokenizer_or_another_subfolder_is_completed(pirun, hub):
    commit = hub.publish(NAME, FILES | under("other", FILES) | {"tokenizer.json": TOKENIZER_JSON.read_bytes()})
    for _ in range(2):
        hub.requests.clear()
        pirun.succeeds("download", f"{NAME}@{commit}", "--tokenizer-only")
    assert not hub.requests
    CASE.check(pirun, model=f"{NAME}/other@{commit}")
    CASE.check(pirun, model=f"{NAME}@{commit}")


def test_an_earlier_step_in_the_cache_does_not_pass_for_the_latest(pirun, hub):
    commit = hub.publish(NAME, under("checkpoints/1", DECOY) | under("checkpoints/2", FILES))
    pirun.succeeds("download", f"{NAME}/checkpoints/1@{commit}")
    refuses(pirun, "checkpoints/2/", f"{NAME}@{commit}", env=OFFLINE)
    CASE.check(pirun, model=f"{NAME}@{commit}")


def test_a_server_cannot_swap_a_pinned_commit(pirun, hub, cached):
    hub.refs[NAME][hub.commit] = other = hub.publish(NAME, FILES)
    refuses(pirun, [hub.commit, other], f"{NAME}@{hub.commit}")
    assert not cached.exists()


def test_a_branch_that_moved_names_both_commits(pirun, hub):
    pirun.succeeds("download", NAME)
    newest = hub.publish(NAME, FILES)
    assert (
        f"warning: {NAME}@main has moved from commit {hub.commit} to {newest}" in CASE.check(pirun, model=NAME).stderr
    )
    assert "has moved" not in CASE.check(pirun, model=NAME).stderr


@pytest.mark.parametrize(
    ("files", "meddle", "cause"),
    [
        (RETRAINED, lambda r, _: r.method == "HEAD" and unavailable(), "503"),
        (RETRAINED, lambda r, _: r.method == "HEAD" and Reply(401, {"X-Error-Code": "GatedRepo"}), "gated"),
        (RETRAINED, lambda r, _: r.server == "store" and Reply(403), "file store"),
        (RETRAINED, lambda r, reply: r.server == "store" and Reply(body=b"x" * len(reply.body)), "checksum"),
        (RETRAINED, lambda _, reply: reply.headers.update({"X-Linked-Size": 1 << 60}), "free"),
        ({"README.md": b"Moved"}, lambda *_: None, "no model.safetensors"),
    ],
    ids=["down", "gated", "store", "damaged", "disk", "emptied"],
)
def test_the_cached_commit_serves_when_the_new_one_cannot_be_had(pirun, hub, cached, files, meddle, cause):
    pirun.succeeds("download", NAME)
    newest = hub.publish(NAME, files)
    hub.meddle = meddle
    pirun.refuses("download", NAME, saying=[cause, hub.commit, newest])
    warning = CASE.check(pirun, model=NAME).stderr.partition("warning: using the cached")[2].splitlines()[0]
    assert cause in warning and hub.commit in warning and newest in warning
    assert pirun.json("download", NAME, "--allow-cached") == {"folder": str(cached / "snapshots" / hub.commit)}


def test_download_fails_when_the_hub_is_down_even_with_a_cached_commit(pirun, hub):
    pirun.succeeds("download", NAME)
    hub.meddle = lambda *_: unavailable()
    pirun.refuses("download", NAME, saying="503")


def test_a_subfolder_that_its_branch_left_behind_can_be_pinned(pirun, hub):
    files = under("left", FILES) | under("right", FILES)
    earlier = hub.publish(NAME, files)
    pirun.succeeds("download", f"{NAME}/left")
    hub.publish(NAME, files)
    pirun.succeeds("download", f"{NAME}/right")
    refuses(pirun, f"@{earlier}", f"{NAME}/left", env=OFFLINE)
    CASE.check(pirun, model=f"{NAME}/left@{earlier}", env=OFFLINE)


def test_a_deleted_snapshot_is_not_taken_for_cached(pirun, hub, cached):
    pirun.succeeds("download", NAME)
    shutil.rmtree(cached / "snapshots")
    CASE.check(pirun, model=f"{NAME}@{hub.commit}")
