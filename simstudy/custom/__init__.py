"""The custom study: user-defined data generators, estimators and truths, adapted to the engine."""
