import dataclasses

import pytest
from expecttest import assert_expected_inline
from markdown_it import MarkdownIt

from compliance.writers import markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def structure(report):
    tokens = PARSER.parse(markdown.render(report))
    kinds = [part.type for token in tokens for part in token.children or [token]]
    return [kind for kind in kinds if kind != "text"]


def test_whole_report(every_status):
    assert_expected_inline(
        markdown.render(every_status),
        """\
# Composite compliance

**The gate fails:** 1 failed, 1 crashed, 1 error, 1 xpassed, 1 xfailed, 2 skipped, 3 passed, 1 warning (10 ops, torch 2.13.0, seed 0).

| check | failed | crashed | error | xpassed | xfailed | skipped | passed |
| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |
| backward | 1 | 1 | 1 | 1 | 1 | 2 | 3 |
| **total** | 1 | 1 | 1 | 1 | 1 | 2 | 3 |

## Errors, crashes and stale entries

### `broken`, backward: error

```text
sample 1 raises
ValueError: no
```

### `elu`, backward: xpassed

```text
delete entry 2
```

### `segv`, backward (cuda, float16): crashed

```text
SIGSEGV
```

## Failures

### `bce`, backward: mixed-inplace

```text
error[mixed-inplace]: bce, backward: mul_ writes a subclass into a plain tensor
  --> losses.py:17 in Bce.backward
   |
17 |     grad = (input.sigmoid() - 1).mul_(target)
   |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
   = when: `target` is a subclass and `input` is plain
   = note: 2 more samples hit it
   = help: use the out-of-place `mul`
   = rerun: compliance check losses.py:bce --checks backward --sample 3
```

## Warnings

### `select`, backward: data-dependent

```text
warning[data-dependent]: select, backward: nonzero reads values
```

## Expected failures

### `gelu`, backward: item

```text
expected[item]: gelu, backward: a value is read
  --> GeluBackward0
   = reason: known
```

## Skipped

**2 results:** nothing to differentiate

- `backward`: `argmax`, `argmin`

## Passed, with a note

**1 result:** values are not compared

- `backward`: `rrelu`
""",
    )


def test_the_order_of_results_does_not_matter(every_status):
    backwards = dataclasses.replace(every_status, results=every_status.results[::-1])
    assert markdown.render(backwards) == markdown.render(every_status)


def test_users_text_adds_no_markup(hostile):
    names = dict.fromkeys(("op", "check", "device", "dtype", "reason"), "a")
    results = [
        dataclasses.replace(
            result,
            findings=tuple(
                type(f)(rule="a", message="a", expected=f.expected) for f in result.findings
            ),
            **names,
        )
        for result in hostile.results
    ]
    tame = dataclasses.replace(hostile, torch="a", shard="a", results=tuple(results))
    assert structure(hostile) == structure(tame)


@pytest.mark.parametrize("words", ["<b>&lt;</b>", "`a", "a|b", "__a__ b_c *d* ~~e~~", r"\[a](b) #"])
def test_users_text_reads_as_typed(build, words):
    report = build.report(build.result("skipped", op=words, reason=words))
    *_, reason, ops = (t for t in PARSER.parse(markdown.render(report)) if t.type == "inline")
    assert reason.children[-1].content == f" {words}"
    assert ops.children[-1].content == words


def test_an_incomplete_report_says_so(build):
    page = markdown.render(build.report(build.result("passed"), complete=False))
    assert "The gate fails" in page
    assert "incomplete" in page
