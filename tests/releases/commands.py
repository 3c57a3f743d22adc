"""The commands that made a release's files. They run in the folder of those files."""

TRAININGS = {
    "clap": "train clap data/discs.csv --config configs/clap.toml",
    "icsn": "train icsn data/shapes --config configs/icsn.toml",
    "parts": "train parts data/signs --config configs/parts.toml",
    "icsn-revised": "revise bundles/shapes --feedback feedback/icsn.json --data data/shapes"
    " --steps 8",
    "parts-revised": "revise bundles/signs --feedback feedback/parts.json --data data/signs"
    " --steps 30",
}
SCORING = "score data/archive --model bundles/measuring --workers 1 --tags PatientID"
SCORING += " --out jobs/r.csv"
PROBES = {name: f"probes/{name}.png" for name in ("measuring", "shapes", "signs")}
"""By bundle, the image for which its probabilities are recorded."""
