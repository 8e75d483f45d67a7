"""Every setting, typed and validated. The defaults are in conf/."""
