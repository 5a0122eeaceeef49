"""Plain data and small primitives that every other layer shares."""
