"""The loop, runs, settings and the interface of a method. It knows no method."""
