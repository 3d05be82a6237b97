"""Sizes past which input is refused before it can exhaust memory or time. docs/data.md lists them."""

MAX_PIXELS = 80_000_000
MAX_VOXELS = 500_000_000
MAX_COLUMNS = 100_000
MAX_LINE_CHARACTERS = 16 << 20
MAX_CATEGORIES = 1000
MAX_MASK_VALUES = 64
MAX_SIGNAL_LENGTH = 1_000_000
MAX_NPZ_SAMPLES = 20_000_000
MAX_NPZ_BYTES = 32 << 30
MAX_XLSX_BYTES = 1 << 30
