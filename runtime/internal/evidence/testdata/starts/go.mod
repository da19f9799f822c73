module example.com/app

go 1.18

require example.com/application v1.0.0

replace example.com/application => ./library
