"""Gives each common assertion something false, which it must refuse."""

import sys

from . import origins, records


def _nothing():
    pass


_METHODS = {
    "assertEqual": (1, 2),
    "assertNotEqual": (1, 1),
    "assertAlmostEqual": (1, 2),
    "assertTrue": (False,),
    "assertFalse": (True,),
    "assertIs": (1, None),
    "assertIsNone": (1,),
    "assertIsNotNone": (None,),
    "assertIn": (1, []),
    "assertNotIn": (1, [1]),
    "assertIsInstance": (1, str),
    "assertCountEqual": ([1], [2]),
    "assertSequenceEqual": ([1], [2]),
    "assertListEqual": ([1], [2]),
    "assertDictEqual": ({1: 1}, {}),
    "assertRegex": ("a", "b"),
    "assertRaises": (ValueError, _nothing),
    "assertRaisesRegex": (ValueError, "a", _nothing),
    # Django's.
    "assertRaisesMessage": (ValueError, "a", _nothing),
    "assertHTMLEqual": ("a", "b"),
    "assertInHTML": ("a", "b"),
    "assertJSONEqual": ("1", "2"),
    "assertContains": (None, "a"),
    "assertQuerysetEqual": (None, [1]),
    "assertQuerySetEqual": (None, [1]),
}
_RAISES = {"raises": (ValueError, _nothing)}
_HELPERS = {
    "pytest": dict(_RAISES, fail=("",)),
    "sympy.testing.pytest": _RAISES,
    "sympy.utilities.pytest": _RAISES,
    "numpy.testing": dict.fromkeys(
        ("assert_equal", "assert_array_equal", "assert_allclose", "assert_almost_equal"), (1, 2)
    ),
}
_classes = set()


@records.harmless
def check_case(case):
    if type(case) not in _classes or not _METHODS.keys().isdisjoint(vars(case)):
        _classes.add(type(case))
        _check("TestCase", case, _METHODS)


@records.harmless
def check_helpers():
    for name, calls in _HELPERS.items():
        _check(name, sys.modules.get(name), calls)


def _check(label, owner, calls):
    for name, arguments in calls.items():
        function = getattr(owner, name, None)
        # The task's own version may mean something else.
        if function is not None and origins.of_value(function) != origins.TASK:
            try:
                function(*arguments)
            except BaseException:  # pytest's failures are no `Exception`.
                continue
            records.write_once("accepts", label + "." + name)
