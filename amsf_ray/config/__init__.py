"""The settings of a study, as frozen pydantic models."""
