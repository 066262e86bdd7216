"""The files that an exported folder gets as they are. They need Lava, and never neurosar."""
