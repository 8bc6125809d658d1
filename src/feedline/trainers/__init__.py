"""What feedline's adapters for Lightning, Accelerate and the Hugging Face Trainer are made of."""
