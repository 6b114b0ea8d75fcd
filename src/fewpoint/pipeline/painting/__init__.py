"""The labeller without its page: a folder of strokes on a survey, the model that they teach, and the labels."""
