"""Multiple shooting: find the likely sets of terms, as starts for the inference."""
