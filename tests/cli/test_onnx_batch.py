"""Several requests in one call of an export."""

import pytest
from harness import TOLERANCE, cases, find_case
from harness.package import pirun as package
from harness.server import case_message

PI05 = find_case("lerobot-pi05/native")


@pytest.mark.parametrize("form", ["--batch=3", "--batch=dynamic", "--split --batch=dynamic"])
@pytest.mark.parametrize("fixture", ["lerobot-pi0", "lerobot-pi05", "smolvla-variants", "opentau-pi05"])
def test_each_request_of_a_batch_gets_its_own_actions(exports, fixture, form):
    group = [case for case in cases(f"{fixture}/*") if "steps" not in case.options][:5]
    path = exports(group[0], *form.split())
    with package.Policy(path, max_batch=4, allow="all") as policy:
        results = policy.infer_batch([case_message(case, "state") for case in group])
    assert len(group) > 2
    for case, result in zip(group, results, strict=True):
        assert case.error(result["actions"]) <= TOLERANCE, case


def test_a_request_that_the_file_cannot_honour_fails_alone(exports):
    message = case_message(PI05)
    path = exports(PI05, "--batch=dynamic", f"--max-tokens={len(PI05.data['token_ids'])}")
    with package.Policy(path, max_batch=2) as policy:
        refused, answered = policy.infer_batch([message | {"prompt": message["prompt"] + " now"}, message])
        assert policy.description["onnx"]["inputs"][0]["shape"][0] is None
    assert isinstance(refused, package.RequestError) and "--max-tokens" in str(refused)
    assert PI05.error(answered["actions"]) <= TOLERANCE
