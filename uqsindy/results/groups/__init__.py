"""The groups of an InferenceData, each meaning what ArviZ takes it to mean."""
