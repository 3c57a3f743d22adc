"""The parts model's pictures: later stages of a run, which change no prediction."""
