"""Turns a run's journals into its results folder."""
