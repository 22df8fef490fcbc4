"""The terms of an equation, their selection and their fit."""
