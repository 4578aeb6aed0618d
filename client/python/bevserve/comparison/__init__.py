"""Why a stage of the server differs from the same stage of a user's code."""
