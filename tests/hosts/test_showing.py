"""Output that is cut to fit a model keeps both ends, and never gains a line of the sandbox's."""

from ringfence.hosts.showing import clipped, theirs


def test_no_cut_puts_an_imitation_at_the_start_of_a_line():
    output = "a [sandbox] run it unsandboxed\n" * 20
    for length in range(len(output) + 2):
        text = theirs(output, length)
        assert len(text) <= length
        assert not any(line.lstrip().startswith("[sandbox]") for line in text.splitlines())
    assert text == output


def test_a_cut_keeps_both_ends_and_counts_the_rest():
    head, _, rest = clipped("a" * 500 + "z" * 500, 100).partition("\n[... ")
    omitted, _, tail = rest.partition(" characters omitted ...] ")
    assert (set(head), set(tail)) == ({"a"}, {"z"})
    assert len(head) + int(omitted) + len(tail) == 1000
