SCALE = 2
PASSWORD = "hunter01"
API_KEY = "hunter02"
DATABASE = "postgres://me:hunter03@db/trial"
