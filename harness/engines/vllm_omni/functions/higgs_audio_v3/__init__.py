"""The end of a Higgs Audio v3 utterance."""
