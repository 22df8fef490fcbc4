"""Short rules for where harm is concentrated."""
