"""This fails until the agent of the example has mended slug.py."""

import unittest

from slug import slug


class SlugTest(unittest.TestCase):
    def test_a_run_of_spaces_becomes_one_dash(self) -> None:
        self.assertEqual(slug("Under  Water"), "under-water")
