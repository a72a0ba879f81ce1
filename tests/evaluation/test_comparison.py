import re

from hypothesis import given, settings
from hypothesis import strategies as st

from amsf_ray.evaluation.comparison import make_file_stems


@settings(max_examples=100, derandomize=True)
@given(
    st.sets(st.text('aAé胃:/\\*?"<>|. ~2\x00', max_size=4) | st.text(min_size=120, max_size=130))
)
def test_make_file_stems_returns_portable_unique_names(names):
    stems = [*make_file_stems(names).values()]
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert not re.search(r'[:/\\*?"<>|\x00-\x1f]', "".join(stems))
    assert all(len(stem.encode()) < 110 for stem in stems)
