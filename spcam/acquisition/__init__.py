"""From the two devices to a stream of labelled, verified pairs."""
