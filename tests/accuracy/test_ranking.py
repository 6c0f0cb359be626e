from qconv.analysis.accuracy.ranking import ranked

ORDINARY = {"a": 0.10, "b": 0.09, "c": 0.08}


def test_a_fault_comes_before_ordinary_rounding_unless_it_is_harmless():
    harms = ORDINARY | {"fault": 0.01, "harmless": 1e-5, "exact": 0}
    assert ranked(harms, {"fault": 0.0004, "harmless": 1e-7, "b": 0.04}, {}) == ["fault", "a", "b", "c", "harmless"]


def test_harm_that_stands_out_comes_first_although_nothing_removes_it():
    assert ranked(ORDINARY | {"fault": 0.01, "large": 0.3}, {"fault": 0.0004}, {})[:3] == ["large", "fault", "a"]


def test_a_wide_range_comes_before_the_clipping_that_several_share():
    harms, after = ORDINARY | {"wide": 0.01}, dict.fromkeys([*ORDINARY, "wide"], 0.001)
    reasons = dict.fromkeys(ORDINARY, "range-too-narrow") | {"wide": "range-too-wide"}
    assert ranked(harms, after, reasons) == ["wide", "a", "b", "c"]
    assert ranked(harms, after, reasons | {"c": "shared-scale"}) == ["a", "b", "c", "wide"]


def test_uneven_channels_do_not_pass_greater_harm():
    harms, after = ORDINARY | {"uneven": 0.01}, {"uneven": 0.001}
    assert ranked(harms, after, {"uneven": "uneven-channels"}) == ["a", "b", "c", "uneven"]
