from pathlib import Path

import pytest

from tests.fuzz.targets import SEEDS


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
def test_a_parser_keeps_its_promises_on_every_seed_and_finding(target):
    findings = Path(__file__).with_name("findings").glob(f"{target.__name__}/*")

    for data in [*SEEDS[target], *map(Path.read_bytes, findings)]:
        target(data)
