"""The user's labels, into and out of other tools' data sets."""
