"""The page that `export --web` and `serve` share. Only its `backend.js` differs."""
