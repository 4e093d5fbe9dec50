"""Where a scan comes from, and what it is called. No reader is loaded for this."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nibabel import Nifti1Pair

# A path is a file, one slice of a series, or a folder or zip that holds one scan.
type Source = Path | Nifti1Pair

SCAN_NAME = re.compile(r"\.(nii|hdr|img|dcm|zip)(\.gz)?$", re.IGNORECASE)


def source_name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else source.get_filename() or "the image"


def default_subject(source: Source) -> str:
    return re.sub("(?i)^sub-", "", SCAN_NAME.sub("", Path(source_name(source)).absolute().name))
