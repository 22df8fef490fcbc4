"""How migrations are applied. `test_released.py` tries the real ones on the releases' pickles."""

import pickle

import pytest

import causalfair as cf
from causalfair.storage.formats import PICKLE_FORMAT, Stored
from causalfair.storage.imports import resolve
from causalfair.storage.migrations import MIGRATIONS, migration, restored
from causalfair.storage.names import RETIRED


class OwnEngine(cf.StructuralModel):
    pass


@pytest.fixture
def scratch():
    """Empty tables, in which `Gone` is a retired class."""
    before = dict(MIGRATIONS)
    MIGRATIONS.clear()
    RETIRED.add("Gone")
    yield
    RETIRED.remove("Gone")
    MIGRATIONS.clear()
    MIGRATIONS.update(before)


def opened(kind, state):
    thing = kind.__new__(kind)
    thing.__setstate__(state)
    return thing


def noting(word):
    return lambda state: state | {"steps": [*state["steps"], word]}


def test_every_migration_is_of_a_stamped_class_and_an_earlier_format():
    """Without a stamp, a new state would be taken for an old one, and migrated again."""
    for (name, old_format), (_, becomes) in MIGRATIONS.items():
        assert issubclass(resolve(name), Stored), name
        assert issubclass(resolve(becomes or name), Stored), becomes
        assert old_format < PICKLE_FORMAT


@pytest.mark.parametrize(
    ("stamp", "steps"),
    [
        ({}, ["base 0", "own 0", "base 1"]),
        ({"_pickle_format": 1}, ["base 1"]),
        ({"_pickle_format": PICKLE_FORMAT}, []),
    ],
)
def test_migrations_run_by_format_and_then_from_the_base_down(scratch, stamp, steps):
    migration("CounterfactualEngine", from_format=1)(noting("base 1"))
    migration("StructuralModel", from_format=0)(noting("own 0"))
    migration("CounterfactualEngine", from_format=0)(noting("base 0"))
    assert vars(opened(OwnEngine, {"steps": []} | stamp)) == {"steps": steps}


def test_a_retired_class_becomes_another_and_takes_its_later_migrations(scratch):
    migration("Gone", from_format=0, becomes="GraphCheck")(noting("retired"))
    migration("GraphCheck", from_format=0)(noting("not its own"))
    migration("GraphCheck", from_format=1)(noting("later"))
    thing = opened(resolve("Gone"), {"steps": []})
    assert type(thing) is cf.GraphCheck
    assert pickle.loads(pickle.dumps(thing)).steps == ["retired", "later"]
    assert restored("GraphCheck", {"steps": []}, in_format=1).steps == ["later"]


def test_a_retired_class_without_a_migration_keeps_its_fields_for_its_owner(scratch):
    assert opened(resolve("Gone"), {"size": 3}).size == 3
    named_tuple = b"\x80\x02ccausalfair.storage\nGone\nK\x01K\x02\x86\x81."
    assert pickle.loads(named_tuple) == (1, 2)


def test_a_second_migration_of_one_class_and_format_is_refused(scratch):
    migration("Gone", from_format=1)(dict)
    with pytest.raises(ValueError, match="already has a migration"):
        migration("Gone", from_format=1)(dict)
