"""A model as data: its folder, its manifest, and the tables of encoders and decoders."""
