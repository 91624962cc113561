"""What a fit can and cannot say."""
