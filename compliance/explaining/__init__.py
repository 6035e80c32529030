"""Why a real system failed, at which line, and what to do. Nothing here decides a verdict."""
