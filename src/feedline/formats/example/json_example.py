"""Examples in protobuf's JSON form."""

from typing import Any

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.errors import Cure, add_label
from feedline.formats.example.parse_errors import Problem, error_in_batch, error_in_single
from feedline.formats.serialized import Records, as_strings


def decode_json_example(json_examples: Any, name: str | None = None) -> Any:
    """Turns Examples in JSON into serialized ones, as `tf.io.decode_json_example` does.

    Fields may be spelled `int64List` or `int64_list`. Given to `map` as it is, this function
    decodes many lines at once, and its errors name the file and the line.

    Args:
        json_examples: A string, or a list or array of them. The result has the same shape.
        name: A name for this call, for errors.

    Raises:
        ParseError: A text is not an Example in JSON.
    """
    texts, shape = as_strings(json_examples, "a JSON Example")
    examples, problems = decode_json(texts)
    if problems:
        error = error_in_batch(problems[0], texts) if shape else error_in_single(problems[0])
        add_label(error, name)
        raise error
    return examples.to_array().reshape(shape)[()]


def decode_json(texts: Records) -> tuple[ByteStrings, list[Problem]]:
    examples, failures = _kernels.decode_json_examples(texts)
    problems = []
    for row, offset, feature, reason in failures:
        text = texts[row] if isinstance(texts, tuple) else texts.slice(row, row + 1).to_array()[0]
        # The kernel reports a problem and its cure as one string.
        reason, has_cure, _ = reason.partition(f"; {Cure.GIVE_ENCODING}")
        cures: tuple[str, ...] = (Cure.GIVE_ENCODING,) if has_cure else ()
        problem = f"is not an Example's JSON, at byte {offset}: {reason}"
        if not text.strip():
            problem, cures = "is blank", ("pass skip_blank=True to TextLineDataset",)
        elif text.strip() in (b"{", b"[") or text.lstrip().startswith(b"["):
            cures += ("Each line must hold one whole Example, with no list around them",)
        problem = f"the text {problem}" if feature is None else problem
        problems.append(Problem(row, feature, problem, cures))
    return examples, problems
