"""Actions together with hidden types, segments, time and stored counts.

Where each episode keeps to one arm of a trial, a policy of always taking that arm is worth what the arm's own log says.
"""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import statevalue
from statevalue import InputError
from statevalue.offpolicy.chains import ActionClasses

ALWAYS_B = {"new": "b", "old": "b"}


def trial(seed, episodes=600, leaving=(("a", 0.3), ("b", 0.15)), watched=25):
    """Steps take up to three days, and the log stops at day `watched`."""
    random = np.random.default_rng(seed)
    rows = []
    for episode in range(episodes):
        arm, chance = leaving[episode % len(leaving)]
        day, state, region = int(random.integers(watched)), "new", ["north", "south"][episode // 2 % 2]
        while day <= watched and state != "gone":
            rows.append((episode, day, state, arm, 5.0 + 5 * (state == "old") + random.integers(3), region))
            day += int(random.integers(1, 4))
            state = "gone" if random.random() < chance else ["new", "old"][int(random.random() < 0.6)]
        if day <= watched:
            rows.append((episode, day, "gone", arm, 0.0, region))
    return pl.DataFrame(rows, ["episode", "time", "state", "action", "reward", "region"], orient="row")


def two_types(seed, episodes=3000):
    """Half leave at 30% a month and half at 3%, whatever is done. Action b pays 12 and a pays 10."""
    random = np.random.default_rng(seed)
    lifetime = random.geometric(random.choice([0.3, 0.03], episodes))
    length = np.minimum(lifetime, random.integers(1, 19, episodes))
    episode = np.arange(episodes).repeat(length)
    is_last = np.append(episode[1:] != episode[:-1], True)
    action = random.choice(["a", "b"], len(episode))
    columns = {"episode": episode, "state": ["paid"] * len(episode), "action": action}
    columns["reward"] = np.where(action == "b", 12.0, 10.0)
    return pl.DataFrame(columns | {"terminated": is_last & (lifetime == length)[episode]})


LOG = trial(0)
READING = {"terminal": "gone", "last_row": "cut", "types": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"discount": 0.9},
        {"discount": 0.9, "per": 2},
        {"discount": 0.9, "per": 1, "as_of": 25},
        {"discount": 1, "per": 1, "as_of": 25, "measure": "time"},
        {"discount": 1, "per": 1, "measure": "time"},
        {"horizon": 4},
    ],
    ids=str,
)
def test_an_arm_is_worth_what_its_own_log_says(options):
    log = LOG.drop("reward") if "measure" in options else LOG
    options = READING | options | ({"last_row": None} if "as_of" in options else {})
    found = statevalue.estimate(log, policy=ALWAYS_B, **options)
    of_one_chain = {"method": "ml"} if "per" in options else {}  # a policy has no model of durations
    expected = statevalue.estimate(log.filter(action="b").drop("action"), **options, **of_one_chain)
    for state in ALWAYS_B:
        assert found[state] == pytest.approx(expected[state], rel=1e-6)
        assert found.interval(state).stderr == pytest.approx(expected.interval(state).stderr, rel=0.02)
    by_action = statevalue.estimate(log, policy=ALWAYS_B, by_action=True, **options)
    assert by_action["old", "b"] == pytest.approx(expected["old"], rel=1e-6)


def test_each_segment_gets_the_policys_value():
    found = statevalue.estimate(LOG, discount=0.9, policy=ALWAYS_B, by="region", **READING)
    by_action = statevalue.estimate(LOG, discount=0.9, by_action=True, by="region", **READING)
    for region in ("north", "south"):
        own = LOG.filter(region=region)
        expected = statevalue.estimate(own, discount=0.9, policy=ALWAYS_B, **READING)
        assert found[region].values == pytest.approx(expected.values)
        assert found[region].gain().stderr == pytest.approx(expected.gain().stderr, rel=1e-4)
        expected = statevalue.estimate(own, discount=0.9, by_action=True, **READING)
        assert by_action[region].values == pytest.approx(expected.values)
    assert by_action.to_polars().columns[:3] == ["region", "state", "action"]


@pytest.mark.parametrize("options", [{}, {"per": 1}], ids=str)
def test_stored_counts_keep_actions(tmp_path, options):
    pieces = [LOG.filter(pl.col("time") <= 12), LOG.filter(pl.col("time") > 12)]
    for number, piece in enumerate(pieces):
        statevalue.count(piece, action="action", terminal="gone", last_row="cut", **options).save(
            tmp_path / f"{number}.counts"
        )
    files = [tmp_path / "0.counts", tmp_path / "1.counts"]
    found = statevalue.estimate(files, files="one-log", discount=0.9, policy=ALWAYS_B, types=1)
    expected = statevalue.estimate(LOG, discount=0.9, policy=ALWAYS_B, **READING, **options)
    assert found.values == pytest.approx(expected.values, rel=1e-6)
    assert found.gain().stderr == pytest.approx(expected.gain().stderr, rel=1e-3)
    assert statevalue.improve(files, files="one-log", discount=0.9).changed == ["new", "old"]
    plain = statevalue.estimate(LOG, discount=0.9, **READING, **options)
    assert statevalue.estimate(files, files="one-log", discount=0.9, types=1).values == pytest.approx(
        plain.values, rel=1e-6
    )


def test_a_policy_for_counts_may_use_the_logs_own_names_and_numbers(tmp_path):
    log = LOG.select("episode", "time", "reward", plan=pl.col("state").rank("dense"), offer="action")
    log.write_csv(tmp_path / "log.csv")
    reading = {"state": "plan", "action": "offer", "terminal": "1", "last_row": "cut"}
    counts = statevalue.count(tmp_path / "log.csv", **reading)
    expected = statevalue.estimate(LOG, discount=0.9, policy=ALWAYS_B, **READING).new_episode().value
    for policy in ({"plan": [2, 3], "offer": ["b", "b"]}, lambda plan: "b" if plan > 1 else "a"):
        policy = policy if callable(policy) else pl.DataFrame(policy)
        found = statevalue.estimate(counts, discount=0.9, policy=policy, types=1)
        assert found.new_episode().value == pytest.approx(expected)


def test_counts_without_actions_say_how_to_keep_them():
    counts = statevalue.count(LOG, terminal="gone", last_row="cut")
    with pytest.raises(InputError, match="action"):
        statevalue.estimate(counts, discount=0.9, policy=ALWAYS_B)


def test_a_policy_keeps_hidden_types():
    log = two_types(1)
    lifetime = (1 / 0.3 + 1 / 0.03) / 2
    plain = statevalue.estimate(log, discount=1)
    found = statevalue.estimate(log, discount=1, policy={"paid": "b"})
    assert len(found.types) == len(plain.types) == 2
    assert found.as_logged().value == pytest.approx(plain.new_episode().value, rel=0.03)
    assert found.new_episode().lower < 12 * lifetime < found.new_episode().upper
    assert found.gain().lower < lifetime < found.gain().upper
    assert statevalue.estimate(log, discount=1, policy={"paid": "b"}, types=1).new_episode().upper < 8 * lifetime
    by_action = statevalue.estimate(log, discount=1, by_action=True)
    assert by_action.values == pytest.approx([plain["paid"]] * 2, rel=0.05)
    assert statevalue.improve(log, discount=1).as_logged().lower < 11 * lifetime


def test_importance_sampling_says_that_it_ignores_hidden_types():
    notes = [
        str(statevalue.estimate(log, discount=0.9, policy=lambda _: "b", method="wis", **options).summary)
        for log, options in [(two_types(1), {}), (LOG, {"terminal": "gone", "last_row": "cut"})]
    ]
    assert ["shows hidden types" in each for each in notes] == [True, False]


def test_a_segments_model_answers_about_actions_as_its_own_log_does():
    reading = {"terminal": "gone", "last_row": "cut"}
    models = (
        statevalue.fit(LOG, **reading).segments("region")["north"],
        statevalue.fit(LOG.filter(region="north"), **reading),
    )
    found, expected = (model.values(discount=0.9, policy=ALWAYS_B).values for model in models)
    assert found == pytest.approx(expected)
    found, expected = (model.improve(discount=0.9).gain().value for model in models)
    assert found == pytest.approx(expected)


def test_a_log_without_rewards_keeps_hidden_types():
    log = two_types(1).drop("action", "reward")
    expected = statevalue.estimate(log, discount=1, measure="steps").new_episode()
    found = statevalue.visits(log)
    assert len(found.types) == 2
    assert (found.total.value, found.total.upper) == pytest.approx((expected.value, expected.upper), rel=1e-3)


@pytest.mark.parametrize("policy", [ALWAYS_B, {"new": {"a": 0.3, "b": 0.7}}], ids=["own", "partly as logged"])
def test_a_policys_chain_steps_forward_with_the_errors_that_it_has_backward(policy, monkeypatch):
    """A new episode's value is both the start times the values, and the visits times the rewards."""
    fits = []
    fit = ActionClasses.fit
    monkeypatch.setattr(ActionClasses, "fit", lambda *given, **named: fits.append(fit(*given, **named)) or fits[-1])
    statevalue.estimate(LOG, discount=0.9, policy=policy, elsewhere="logged", **READING)
    chain = fits[0].plain
    backward = chain.of_new_episode(chain.values)
    forward = next(chain.occupancies(chain.start)).dot(chain.reward)
    assert forward.value == pytest.approx(backward.value)
    for estimator in backward.errors:
        assert forward.along(estimator) == pytest.approx(backward.along(estimator), abs=1e-4)


def test_the_arms_of_a_trial_are_not_taken_for_hidden_types():
    log = trial(2, episodes=3000, leaving=(("a", 0.4), ("b", 0.04)))
    assert statevalue.estimate(log, discount=1, terminal="gone", last_row="cut").types
    assert not statevalue.estimate(log, discount=1, terminal="gone", last_row="cut", policy=ALWAYS_B).types


def opposite_regions():
    """Action 'a' pays more in the north and 'b' everywhere else. One region has too few episodes for a policy."""
    random = np.random.default_rng(0)
    region = np.array(["north", "south", None] * 200 + ["tiny"] * 3)
    action = random.choice(["a", "b"], len(region))
    reward = 5.0 * ((action == "a") == (region == "north")) + random.random(len(region))
    columns = {"episode": range(len(region)), "state": "new", "action": action, "reward": reward, "terminated": True}
    return pl.DataFrame(columns | {"region": region.tolist()})


def test_each_segment_gets_the_policy_that_its_own_log_gives():
    log = opposite_regions()
    found = statevalue.improve(log, discount=1, by="region")
    assert found.to_polars().rows() == [("north", "new", "a", 1), ("south", "new", "b", 1), (None, "new", "b", 1)]
    assert "No policy for 'tiny'. There is too little data" in str(found.summary)
    for region in ("north", "south"):
        assert found[region].gain() == statevalue.improve(log.filter(region=region), discount=1).gain()
    from_model = statevalue.fit(log).improve(discount=1, by="region")
    assert from_model.to_polars().equals(found.to_polars())


@pytest.mark.parametrize("by", [["region"], ["region", "terminated"]], ids=str)
def test_a_policy_by_segment_is_read_back_by_segment(cli, by):
    opposite_regions().write_csv("log.csv")
    by_options = [word for name in by for word in ("--by", name)]
    assert cli("improve", "log.csv", "--discount", 1, *by_options, "--output", "policy.csv").status == 0
    in_memory = statevalue.improve("log.csv", discount=1, by=by)
    for policy in ("policy.csv", in_memory):
        found = statevalue.estimate("log.csv", discount=1, by=by, policy=policy)
        assert found.to_polars()["value"].to_list() == pytest.approx([5.5] * 3, abs=0.1)
        assert "The policy has no rows for 'tiny" in str(found.summary)
    with pytest.raises(InputError, match=r"sum to 3, not 1.*column 'region.*is not used"):
        statevalue.estimate("log.csv", discount=1, policy="policy.csv")


@pytest.mark.parametrize("labels", [[1.0, 2.5], [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2, 10, 30)]], ids=str)
@pytest.mark.parametrize("name", ["policy.csv", "policy.xlsx"])
def test_a_policy_file_matches_segments_and_states_of_any_type(cli, labels, name):
    label = pl.col("region").replace_strict({"north": labels[0]}, default=labels[1])
    opposite_regions().with_columns(region=label, state=label).write_parquet("log.parquet")
    assert cli("improve", "log.parquet", "--discount", 1, "--by", "region", "--output", name).status == 0
    found = statevalue.estimate("log.parquet", discount=1, by="region", policy=name)
    assert found.to_polars()["value"].to_list() == pytest.approx([5.5] * 2, abs=0.1)


def test_a_segment_that_a_policy_lacks_can_do_as_the_log_did():
    log, policy = opposite_regions(), pl.DataFrame({"region": ["north"], "state": "new", "action": "a"})
    found = statevalue.estimate(log, discount=1, by="region", policy=policy, elsewhere="logged")
    assert found["north"]["new"] == pytest.approx(5.5, abs=0.1)
    assert found["south"]["new"] == pytest.approx(log.filter(region="south")["reward"].mean())
    assert "'region' is not used" in str(statevalue.estimate(log, discount=1, policy=policy).summary)


def test_a_column_of_probabilities_is_no_segment():
    policy = pl.DataFrame({"state": "new", "action": ["a", "b"], "p": [1.0, 0.0]})
    found = statevalue.estimate(opposite_regions().rename({"region": "p"}), discount=1, by="p", policy=policy)
    assert found["north"]["new"] == pytest.approx(5.5, abs=0.1)


def test_hidden_types_in_one_segment_leave_anothers_policy_alone():
    plain = LOG.filter(pl.col("episode") < 150, pl.col("state") != "gone").select("episode", "action", "reward")
    plain = plain.with_columns(
        pl.col("episode") + 10**6, state=pl.lit("paid"), terminated=pl.col("episode").is_last_distinct()
    )
    log = pl.concat([two_types(1).with_columns(g=1), plain.with_columns(g=2)], how="diagonal_relaxed")
    found = statevalue.improve(log, discount=1, by="g")
    assert "Types, 1" in found.summary.facts
    assert found[2].gain() == statevalue.improve(plain, discount=1).gain()
