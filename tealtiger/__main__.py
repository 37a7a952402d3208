from tealtiger.cli import main

raise SystemExit(main())
