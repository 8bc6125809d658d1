"""The result of `tfds_info`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TfdsInfo:
    """What a TFDS folder declares.

    Attributes:
        name: The dataset's name.
        version: Its version, or `""` if the folder gives none.
        path: The folder that holds its dataset_info.json.
        splits: Each split's number of records, or RLDS episodes; None if that is not declared.
        features: The features' names, as `load_tfds(features=)` takes them.
        label_names: For each feature that has names for its classes, those names by number.
    """

    name: str
    version: str
    path: str
    splits: dict[str, int | None]
    features: tuple[str, ...]
    label_names: dict[str, list[str]]
