// Started once, to learn whether a page's headers and policies allow threads.

postMessage(crossOriginIsolated);
