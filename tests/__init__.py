"""Black-box tests of the installed extension, against throwaway servers."""
