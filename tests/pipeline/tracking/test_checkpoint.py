import pytest

from pipeline.tracking import checkpoint
from tests.support.tracker_harness import TrackerHarness


@pytest.mark.parametrize(("count", "local", "plain"), [(900, True, True), (900, False, False), (5000, True, False)])
def test_only_a_small_local_state_is_left_uncompressed_and_each_loads(count, local, plain):
    harness = TrackerHarness()
    values = {f"a_long_name_of_a_counter_{number}": number for number in range(count)}
    harness.poll(values)
    state = checkpoint.join(list(checkpoint.save(harness.baselines, None, local=local)))
    assert all(key.encode() in state for key in values) is plain

    loader = checkpoint.Loader(state, None)
    list(loader.steps())
    harness.baselines = loader.baselines
    assert [record["delta"] for record in harness.poll({key: value + 3 for key, value in values.items()})] == [
        3
    ] * count
