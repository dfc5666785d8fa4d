"""Dialogs and forms that cover the main screen."""
