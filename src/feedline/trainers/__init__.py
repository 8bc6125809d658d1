"""The parts of feedline's adapters for Lightning, Accelerate and the Hugging Face Trainer."""
