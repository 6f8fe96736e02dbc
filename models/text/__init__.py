"""Text encoders, certified against replacing words by their listed synonyms."""
