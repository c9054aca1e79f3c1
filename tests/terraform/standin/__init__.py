"""A stand-in for AWS on the loopback interface: moto, and the parts that moto lacks."""
