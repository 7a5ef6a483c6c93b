"""From the stream of pairs to frames; shared by live, replay and offline work."""
