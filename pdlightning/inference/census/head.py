"""The head in a time series: whether there is one, and how bright. Neither depends on the scanner's units."""

import numpy as np

_FRAMES_CHECKED = 8
_TISSUE_SHARES = (0.03, 0.85)  # of the volume
_ROUGHEST = 0.3  # the median step between neighbours in the head, over its brightness


def brightness(voxels: np.ndarray) -> float:
    """Returns how far the head's mean value lies above the air's, in a series [t, z, y, x]."""
    image = voxels.mean(axis=0, dtype=np.float64)
    return _contrast(image, image > image.mean())


def why_no_head(voxels: np.ndarray) -> str:
    """Returns why a series [t, z, y, x] shows no head, or "" if it may show one."""
    frames = voxels[np.unique(np.linspace(0, len(voxels) - 1, _FRAMES_CHECKED).astype(int))].astype(
        np.float64
    )
    image = frames.mean(axis=0)
    tissue = image > image.mean()
    cause = _why_no_outline(tissue)
    if not cause and not all(_is_anatomy(frame, tissue, _contrast(image, tissue)) for frame in frames):
        cause = "its frames are noise, or blank"
    return cause and f"it shows no head: {cause}"


def _contrast(image: np.ndarray, tissue: np.ndarray) -> float:
    return float(image[tissue].mean() - image[~tissue].mean()) if 0 < tissue.mean() < 1 else 0.0


def _why_no_outline(tissue: np.ndarray) -> str:
    rows, columns = (np.r_[: -(-size // 10), -size // 10 : 0] for size in tissue.shape[1:])
    if tissue[:, rows][:, :, columns].mean() > 0.15 or tissue.mean() > _TISSUE_SHARES[1]:
        return "there is no air around it"
    if tissue.mean() < _TISSUE_SHARES[0]:
        return "it is almost empty"
    # The middle of the ellipsoid that fits the tissue best, whose surface lies at a squared distance of 5.
    points, everywhere = np.argwhere(tissue), np.argwhere(np.ones_like(tissue))
    offsets = everywhere - points.mean(axis=0)
    distances = (offsets @ np.linalg.inv(np.cov(points.T, bias=True) + np.eye(3) / 12) * offsets).sum(axis=1)
    middle = tissue.ravel()[distances < 3]
    if middle.sum() <= 0.45 * middle.size:
        return "its bright parts are scattered or hollow"
    outline: np.ndarray = tissue.max(axis=0)
    return "its outline is a box" if outline[np.ix_(outline.max(axis=1), outline.max(axis=0))].all() else ""


def _is_anatomy(frame: np.ndarray, tissue: np.ndarray, contrast: float) -> bool:
    steps = np.abs(np.diff(frame))[tissue[..., 1:] & tissue[..., :-1]]
    return (
        _contrast(frame, tissue) > contrast / 2 and steps.size > 0 and np.median(steps) < _ROUGHEST * contrast
    )
